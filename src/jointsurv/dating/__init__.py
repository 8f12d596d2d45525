"""Dating an HIV infection from CD4 counts and a seroconversion window."""
