//! Folders as compressed archives: the working folder on its way in, outputs on their way back.
