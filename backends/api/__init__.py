"""Hosted APIs: one backend and one HTTP client for all of them, and in `providers/` what differs."""
