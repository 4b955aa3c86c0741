"""What drivers have written to the kernel log."""
