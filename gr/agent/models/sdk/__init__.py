"""The only code that uses pydantic-ai."""

import os
import warnings

os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
# Warnings, such as that a model takes no effort setting, would be printed across the prompt.
warnings.simplefilter("ignore")
