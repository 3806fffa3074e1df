"""Reads TOSCA service templates."""
