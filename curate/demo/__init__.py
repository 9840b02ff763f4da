"""A small open-world task of real images, cut from Fashion-MNIST. See CREDIT.md."""
