"""The built-in tools. Each is a class whose fields are its arguments, and whose docstring the model reads."""
