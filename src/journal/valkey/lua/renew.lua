renew()
