"""The state machine that alone may move the tool or draw vacuum."""
