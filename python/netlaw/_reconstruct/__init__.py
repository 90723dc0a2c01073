"""From one measured variable a node, or several, to the network."""
