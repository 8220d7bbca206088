J
OaRF_SNWV=