"""The ops that judge a flow by its frames. They work on cells of 4x4 pixels."""
