"""CSD: a small super-resolution network, distilled within a large one."""
