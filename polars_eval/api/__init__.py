"""`.eval`, `pe.on` and `pe.<metric>`: signatures and names, with no logic of their own."""
