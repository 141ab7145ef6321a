"""The client, which starts trials and reads what became of them."""
