"""What several test modules share: mocks, toy models, and independent truths."""
