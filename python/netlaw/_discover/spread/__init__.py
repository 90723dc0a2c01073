"""From a few snapshots of different animals to how a quantity spreads over a network."""
