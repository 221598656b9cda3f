"""Imported first, so that a parent which vanishes during start-up is noticed too."""

import os

PARENT = os.getppid()
