"""Files and pipes to blocks of arrays, and back. Import the module that you need."""
