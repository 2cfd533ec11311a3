"""The leaderboard, the verdict and the search status, as data and text."""
