"""The adapter between a user's credentials and the `kubernetes` package.

The package's loaders fill in a `Configuration`, and its `ApiClient` sends every request. What is here covers the
places where it differs from kubectl, and each workaround names the difference that it answers.
"""
