"""Programs that the benchmark starts in processes of their own. They import nothing from it."""
