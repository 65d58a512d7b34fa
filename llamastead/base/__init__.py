"""What every other package uses: refusals, sizes, versions, and the paths on a host."""
