"""`llamastead report`: what a bug report needs, with nothing private in it."""
