"""The kit's names that other packages define. They pass through here, since lazy-loader reads only submodules."""
