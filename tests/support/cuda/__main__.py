from tests.support.cuda import driver_folder

print(driver_folder())
