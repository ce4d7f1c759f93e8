"""The ops of the smooth model of motion, which `flowrecon.fit.smooth` puts together."""
