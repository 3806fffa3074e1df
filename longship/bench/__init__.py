"""The benchmarks. Each times Longship beside a peer, on the same cores in the same run."""
