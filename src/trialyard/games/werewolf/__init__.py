"""Hidden roles for 5 to 9 seats, with talk and votes."""
