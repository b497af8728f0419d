"""What every other package uses: errors, files, devices, and the registry of components."""
