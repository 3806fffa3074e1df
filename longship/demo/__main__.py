"""One rank of `longship demo`. The only argument, which is optional, is the run's folder."""

import sys

from longship.demo.case import Case
from longship.demo.compare import compare
from longship.demo.network import rate_programme

compare(Case(), rate_programme(), sys.argv[1] if sys.argv[1:] else None)
