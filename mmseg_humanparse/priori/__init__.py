"""PDN's first stage: single-object images, a classifier on them, and the templates it yields."""

from .. import plugin  # noqa: F401
