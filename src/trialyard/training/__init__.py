"""Shows a trial, embedded or remote, through the interfaces that training code expects."""
