"""This process on its machine: its cores and memory, its signals, its children, and how it shows that it is alive."""
