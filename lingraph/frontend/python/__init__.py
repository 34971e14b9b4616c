"""What Python's own numbers and side effects mean while a function is traced."""
