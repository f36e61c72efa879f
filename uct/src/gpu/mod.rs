//! Copies to, from and between GPU memory, for every vendor.
