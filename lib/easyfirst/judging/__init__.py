"""`easyfirst judge`: predictions that were made anywhere, against a study's labels."""
