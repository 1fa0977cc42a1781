"""All that uses pydantic-ai."""

import os
import warnings

os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
# Such as that a model takes no effort setting. They would be printed across the prompt.
warnings.simplefilter("ignore")
