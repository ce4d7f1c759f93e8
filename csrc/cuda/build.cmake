not_built(cuda "none")
