"""`fanshot sweep`: several studies and models from one TOML file."""
