"""Names for the array types used everywhere."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Pixels = NDArray[Any]
"""Image values as they were stored: integers of any width, or floats."""
