"""Train many models on equal budgets, each of them once, and score them as one table."""
