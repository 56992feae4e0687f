"""The error that the command line prints as one message, with no traceback."""


class UserError(ValueError):
    """Something in the user's files, settings or machine that they can put right."""
