"""Gives the routes that take an archive any bytes."""

import schemathesis
from hypothesis import strategies

schemathesis.openapi.media_type("application/x-tar", strategies.binary())
