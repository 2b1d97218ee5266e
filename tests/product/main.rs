//! Drives the real binary on the real kernel, with the command line and with `curl`.
//!
//! The tests adapt to who runs them. `scripts/test` runs them as root, and without root with and without a uid range.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod approvals;
mod bad_input;
mod builds;
mod built_in;
mod commands;
mod copy;
mod crashes;
mod files;
mod gpus;
mod guest_protocol;
mod harness;
mod host_tools;
mod identity;
mod images;
mod inspection;
mod interpreters;
mod isolation;
mod keys;
mod lifecycle;
mod limits;
mod local_server;
mod model;
mod network;
mod packages;
mod pausing;
mod policy;
mod ports;
mod processes;
mod promotion;
mod pulls;
mod raw_tcp;
mod recovery;
mod rest;
mod retention;
mod reviews;
mod secrets;
mod shells;
mod snapshots;
mod startup;
mod terminals;
mod transfer;
mod volumes;
mod workspace;
