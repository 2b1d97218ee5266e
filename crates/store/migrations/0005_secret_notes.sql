-- JSON: when it was first set, how often, and its labels.
ALTER TABLE secrets ADD COLUMN notes TEXT NOT NULL DEFAULT '{}';
