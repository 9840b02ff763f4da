"""The select stage: spend the budget."""
