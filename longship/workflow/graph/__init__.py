"""What a workflow is, as it is edited and checked. Nothing here runs one."""
