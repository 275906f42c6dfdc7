"""`Search`, which holds the budgets, the verdicts and the receipt of one task."""
