//! Throwaway database servers and a fault proxy.
