"""AdaIN-VC."""
