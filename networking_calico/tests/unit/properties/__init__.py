"""What holds for every input. The judges here share no code with the product."""
