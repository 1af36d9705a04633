"""Real clients on three nodes under a seeded schedule of faults: see docs/guarantees.md."""
