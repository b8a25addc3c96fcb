"""What any part needs of the machine: errors, folders, files, child processes, devices and free memory."""
