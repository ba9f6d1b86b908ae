"""Every sentence that is made from the facts in records. No code reads these sentences back."""
