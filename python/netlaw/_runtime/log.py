"""Where the estimators say what they tried, and what it gained."""

import logging

log = logging.getLogger("netlaw")
